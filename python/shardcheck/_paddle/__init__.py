"""Recording Paddle, in dynamic mode."""
