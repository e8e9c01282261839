"""What can be simulated: flows, the problems that they run on, and users' own systems."""
