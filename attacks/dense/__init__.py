"""Attacks on the first dense layer, whose weights are a sum with one term for each training image:

    W − αW₀ = Σᵢ λᵢ δᵢ hᵢᵀ

Here hᵢ is what the layer read, δᵢ is the margin's gradient at its output, λᵢ is a multiplier, and
αW₀ is what weight decay left of the start. So each hᵢ lies in the row space of the left side. A
solver finds that space, unmixes it into single samples, and refines them against the equation.

    case.py          what a solver is given, and the facts by which one is chosen
    change.py        the left side, and its spectrum
    signal.py        δ, through gates that are made soft
    equation.py      the equation's residual; two_sided.py whitens it further
    frequencies.py   a cleaner row space for images; pruned_rank.py limits it for pruned weights
    ground.py        priors for ink on a plain ground, such as digits
    pixels/          the solvers for a layer that reads pixels
    features/        the solvers for a layer that reads the features of convolutions
    points.py        the solver for inputs of a few dimensions
    linear.py        the solver for a model or head with no hidden layer
    every_layer.py   the last resort: every layer's equation, by autograd
"""
