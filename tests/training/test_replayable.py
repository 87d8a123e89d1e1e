import timm
import torchvision
from torch import nn

from widthtune import create_model
from widthtune.training.replay import replayable

from samples import tiny


class Own(nn.Identity):
    pass


def test_only_the_libraries_own_code_is_replayed():
    cut = create_model("resnet18", 0.25, num_classes=3, cut="layer3")
    known = tiny(), timm.create_model("test_vit"), torchvision.models.squeezenet1_1(), cut
    assert all(map(replayable, known))
    hooked, patched = tiny(), tiny()
    hooked[0].register_forward_hook(lambda *_: None)
    patched[2].forward = lambda x: x
    assert not any(map(replayable, [nn.Sequential(tiny(), Own()), hooked, patched]))
