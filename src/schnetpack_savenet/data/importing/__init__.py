"""From the files that chemists have to a SchNetPack database in eV and Å."""
