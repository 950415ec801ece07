"""Each rewrite looks at one operator, leaves the graph's function as it is, and says whether it changed anything."""
