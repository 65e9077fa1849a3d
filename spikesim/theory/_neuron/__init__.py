"""The paper's theory: one neuron on the sphere, under the square or correlation loss."""
