"""One module for each target. `draw(chance)` makes an input, and `check(input)` names its outcome or raises."""
