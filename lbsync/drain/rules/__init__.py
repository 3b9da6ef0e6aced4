"""What a drain does next, as pure functions of a DrainState. Begin at `decide`."""
