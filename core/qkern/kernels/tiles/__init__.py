"""Large matrices tile by tile: in memory or in a resumable file, in this process or on a Dask cluster."""
