"""flowsim beside other solvers, at equal achieved error."""
