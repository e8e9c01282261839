"""One run: assembling a system, driving a stepper, and finding the settling time."""
