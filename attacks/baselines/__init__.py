"""What an attacker gets without solving any equation. A real attack must beat these.

instant.py     `mean-image`, `weight-rows` and `prior-only`, which need no search
inversion.py   `model-inversion`: for each class y, the x that maximises margin(x, y)
ascent.py      its search
"""
