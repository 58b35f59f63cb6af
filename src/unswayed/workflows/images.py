"""Steps that the commands share when the threat is a ball."""

from unswayed.data.images import Images
from unswayed.modelfile.images import ImageClassifier
from unswayed.threats import Threat
from unswayed.training.images import classes_of, fit_images, new_network
from unswayed.training.recipe import Recipe
from unswayed.training.settings import Runtime


def fit_classifier(
    images: Images, validation: Images | None, threat: Threat, recipe: Recipe, runtime: Runtime
) -> ImageClassifier:
    classes = classes_of(images)
    network = new_network(images, recipe, len(classes), runtime.device)
    fit = fit_images(network, images, validation, threat.as_ball(), recipe, runtime)
    return ImageClassifier(network, threat, recipe, fit, classes, images.x.shape[1:])
