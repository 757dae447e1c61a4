"""This package turns a SchNetPack database into batches."""
