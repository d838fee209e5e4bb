"""Each GPU event's layer and part of the model, and its stage of a training step."""
