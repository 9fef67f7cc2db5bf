"""Models that timm, torchvision, transformers and peft build."""
