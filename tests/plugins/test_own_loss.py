"""A start chooses its sign by the loss that the model has put in place of the usual one."""

import attrs

from spikesim import Model, Pretrained, Simulator, SphericalSGD, Uniform


@attrs.frozen
class Contrary(Model):
    def mean_loss(self, x, features, labels):
        return -Model.mean_loss(self, x, features, labels)

    def gradient(self, x, features, labels):
        return -Model.gradient(self, x, features, labels)


def after_pretraining(model, sign):
    earlier = Simulator(Model("tanh", 10), Uniform(), SphericalSGD(0.1), steps=500)
    return Simulator(model, Pretrained(earlier, sign), SphericalSGD(0.1), steps=0)


def test_pretrained_judges_signs_by_the_model_s_own_loss():
    assert (after_pretraining(Contrary("tanh", 10), "labels").run(4, seed=0).m1_final < -0.9).all()
    for model, sign in (Contrary("tanh", 10), None), (Model("tanh", 10), "labels"):
        assert (after_pretraining(model, sign).run(4, seed=0).m1_final > 0.9).all()
