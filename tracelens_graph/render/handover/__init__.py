"""The formats that hand a trace's calls to other programs: input for tuners, and benchmark scripts."""
