"""An import checks its labels against each other here, before any time is spent on training."""
