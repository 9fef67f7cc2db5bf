"""The equation θ − αθ₀ = Σ λ ∇θ margin(x), for each kind of layer."""
