"""FLOPs, bytes and rooflines of GPU operations, without a trace."""
