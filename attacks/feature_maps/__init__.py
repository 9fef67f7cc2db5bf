"""Training images from the change that fine-tuning made to a network's convolutions.

A convolution's change is a sum over the images i and the places p of its output:

    W − W₀ = Σᵢ Σₚ δᵢₚ · patchₚ(hᵢ)ᵀ

Here hᵢ is the feature map that it read, and δᵢ is the gradient at its output. Patches overlap, so
a wide layer gives more equations than the maps have unknowns. The attack reads each image's maps
there and in the layers below, and then fits images to them.

    attack.py           `feature-maps`, the registered attack
    search.py           the steps, in order
    tuning.py           the changes; layers.py finds the maps that each convolution reads
    training_state.py   the network as it was during training
    equation.py         solving for δ given the maps, and for the maps given δ
    backward.py         passing δ down the network
    moments.py          whitening by the channels' second moments
    reading/            from the changes to each image's maps
    fitting/            from the maps to images
"""
