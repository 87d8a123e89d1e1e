"""python recipes/tracker_loop.py

The tracker in a plain training loop, on random images.
"""

import torch

import widthtune


def main():
    model = widthtune.create_model("resnet18", width=0.125, num_classes=10)
    optimizer = torch.optim.AdamW(model.parameters())
    batches = [(torch.randn(32, 3, 32, 32), torch.randint(10, (32,))) for _ in range(8)]
    with widthtune.SaturationTracker(model) as tracker:
        for _ in range(2):
            for images, labels in batches:
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(images), labels).backward()
                optimizer.step()
            tracker.reset()  # ends the epoch
    print(tracker.history[-1])
    print("Mean by epoch:", [round(profile.mean, 2) for profile in tracker.history])


if __name__ == "__main__":
    main()
