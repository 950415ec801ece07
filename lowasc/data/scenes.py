"""The ten scenes of the TAU sets, and the three coarse classes of DCASE 2020's subtask B."""

SCENES = (
    *("airport", "bus", "metro", "metro_station", "park"),
    *("public_square", "shopping_mall", "street_pedestrian", "street_traffic", "tram"),
)
THREE_CLASSES = {
    **dict.fromkeys(("airport", "metro_station", "shopping_mall"), "indoor"),
    **dict.fromkeys(("park", "public_square", "street_pedestrian", "street_traffic"), "outdoor"),
    **dict.fromkeys(("bus", "metro", "tram"), "transportation"),
}
