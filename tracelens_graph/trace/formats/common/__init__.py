"""What the readers of Nsight Systems, rocprofv3 and rpd share. It is no format."""
