"""Constants that attribute editors share with their task."""

EDIT_INTENSITY = 1.5  # the magnitude of a flipped attribute in the change vector at test time, following STGAN

CONFLICTING_ATTRIBUTES = (  # sets of CelebA attributes, in lowercase, of which a face can have at most one
    {"black_hair", "blond_hair", "brown_hair", "gray_hair"},
    {"bald", "bangs"},
    {"receding_hairline", "bangs"},
    {"straight_hair", "wavy_hair"},
)
