"""Times qtensor beside its peers, interleaved in one run."""
