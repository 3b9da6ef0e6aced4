"""All that a drain reads and remembers. It ends in a DrainState, and decides nothing."""
