"""From a SchNetPack database to batches."""
