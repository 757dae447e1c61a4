"""This is the Lightning side of `spktrain`: its task, optimiser, schedule and checkpoints."""
