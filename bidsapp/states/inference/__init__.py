"""Statistics on state dynamics: tests of effects, retest reliability and a stationary null."""
