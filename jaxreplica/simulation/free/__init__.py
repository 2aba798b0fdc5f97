"""Students whose norm is free. They are trained on the host, one after another."""
