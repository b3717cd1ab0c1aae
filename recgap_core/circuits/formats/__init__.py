"""Circuit files, ours and other tools'. `reading` takes any of them, and the other modules know one tool each."""
