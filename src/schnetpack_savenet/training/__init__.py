"""The Lightning side of spktrain: task, optimiser, schedule and checkpoints."""
