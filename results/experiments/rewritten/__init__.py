"""The same model and files, written in ways that change nothing for an attacker."""
