"""The plan that a drain shows before it begins. It asks the rules, and restates none of them."""
