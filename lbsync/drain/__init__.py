"""Taking nodes out of all load balancers. `runner` repeats three steps: `observe`, `rules.decide`, `act`."""
