"""Events and timers decide when to run the engine, and nothing more."""
