"""What every layer may use: progress, random streams, threads and the process group."""
