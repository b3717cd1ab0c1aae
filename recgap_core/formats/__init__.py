"""Circuit files, ours and other tools'. `reading` takes any of them; the other modules know one tool each."""
