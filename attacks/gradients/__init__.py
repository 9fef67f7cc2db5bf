"""Whitened gradient matching, for a network whose start is known.

Training wrote into each weight matrix a sum of the training images' gradients:

    W − αW₀ = Σ over stages s and images i of  ∇W (eₛᵢ · Φ(xᵢ; θₛ))

Here θₛ is the network at a stage of training, and eₛᵢ is the error in the image's logits there.
The solver moves candidates and their errors until the right side points the way of the left.

    change.py     the left side, and how a predicted change is compared with it
    stages.py     the right side
    size.py       how many candidates and steps a search gets
    search.py     the search
"""
