"""The paper's theory, as pure functions of a model."""
