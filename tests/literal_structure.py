"""Spectra, clusters and classes on whole vectors. It takes only the directions from a model."""

import literal_networks as literal
import numpy as np


def variances(model):
    spectrum = model.spectrum
    return np.repeat(spectrum.variances, spectrum.sizes or 1) if spectrum else np.ones(model.d)


def means(model):
    given = np.array(model.clusters.means, float)
    return given @ model.frame[: given.shape[1]]


def chances(clusters):
    return np.array(clusters.weights or np.ones(len(clusters.means)) / len(clusters.means))


def covariance(model):
    gaussian = np.diag(variances(model)) + model.spikes.T * np.ravel(model.lam) @ model.spikes
    if not model.clusters:
        return gaussian
    p, centres = chances(model.clusters), means(model)
    scale = (p * np.square(model.clusters.scales)).sum()
    return scale * gaussian + centres.T * p @ centres - np.outer(p @ centres, p @ centres)


def draw(model, rng, *shape):
    """Features, and labels if it has any."""
    a = rng.standard_normal((*shape, model.d)) * np.sqrt(variances(model))
    a += rng.standard_normal((*shape, len(model.spikes))) * np.sqrt(model.lam) @ model.spikes
    if clusters := model.clusters:
        c = rng.choice(len(clusters.means), shape, p=chances(clusters))
        a = a * np.broadcast_to(clusters.scales, len(clusters.means))[c, None] + means(model)[c]
    if not hasattr(model, "loss"):
        return a, None
    if clusters and clusters.labels:
        y = np.array(clusters.labels, int)[c]
    elif model.outputs:
        y = (a @ model.frame[: model.outputs].T).argmax(-1)
    else:
        y = np.tanh(a @ model.frame[: model.teacher.rank].T).mean(-1)
    return a, y + model.noise * rng.standard_normal(shape) if model.noise else y


def class_losses(outputs, y, loss):
    """Each sample's loss, and its slopes in the outputs."""
    wanted = np.eye(outputs.shape[-1])[y]
    if loss == "square":
        return ((outputs - wanted) ** 2).sum(-1), 2 * (outputs - wanted)
    softmax = np.exp(outputs) / np.exp(outputs).sum(-1, keepdims=True)
    return -np.log((softmax * wanted).sum(-1)), softmax - wanted


def train_classes(theta, batches, loss, size):
    w, readout, bias = theta
    for a, y in batches:
        hidden = np.tanh(a @ w.mT + bias[:, None])
        outer = class_losses(hidden @ readout, y, loss)[1] / a.shape[1]
        inner = outer @ readout.mT * (1 - hidden**2)
        w, readout = w - size * inner.mT @ a, readout - size * hidden.mT @ outer
        bias = bias - size * inner.sum(1)
    return w, readout, bias


def start(model, rng, replicas):
    """`Uniform`, for a model with the readout 0.5."""
    w = literal.unit(rng.standard_normal((replicas, model.width, model.d)))
    outputs = [model.outputs] if getattr(model, "outputs", None) else []
    return w, np.full((replicas, model.width, *outputs), 0.5), np.zeros((replicas, model.width))


def statistics(model, theta, rank):
    w, readout, bias = theta
    found = {"overlap_final": w @ model.frame[:rank].T, "gram_final": w @ w.mT}
    top = {"readout_final": readout, "bias_final": bias} if hasattr(model, "loss") else {}
    return literal.statistics(found | top)
