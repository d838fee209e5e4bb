"""From a model's config.json to the ops of a step."""
