"""The one distillation loop, with its schedule and checkpoints."""
