"""For each kernel: the configurations that suit a problem, what they cost, and how they are launched."""
