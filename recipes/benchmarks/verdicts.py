"""python recipes/benchmarks/verdicts.py      (after score.py)

What `inspect` says of each fully trained whole cell of the sweep, beside the points that the best
wider cell at its resolution really gains. Writes reports/verdicts.csv.
"""

import csv

from widthtune.forecast.space import Budget
from widthtune.trained.diagnosis import width_verdict

from grids import Grid, mean
from machine import REPORTS, write_rows
from pairs import PAIRS
from score import UNCUT

advice = csv.DictReader((REPORTS / "advice.csv").read_text().splitlines())
advised = {
    (row["pair"], float(row["width"]), int(row["resolution"]))
    for row in advice
    if row["method"] == UNCUT and not (row["max_macs"] or row["max_params"])
}
rows = []
for grid in map(Grid, PAIRS):
    space = grid.space(Budget(), whole=True)
    for size in space.variants if space.full_convolutions else ():
        accuracy = grid.truth[size]
        wider = [
            s for s in space.variants if s.resolution == size.resolution and s.width > size.width
        ]
        saturation = mean(grid.full[size], "mean_saturation")
        rows.append(
            {
                "pair": grid.name,
                "width": size.width,
                "resolution": size.resolution,
                "advised": (grid.name, size.width, size.resolution) in advised,
                "mean_saturation": round(saturation, 3),
                "verdict": width_verdict(saturation, False, 1 - accuracy / 100)[0],
                "wider_gains": round(max(map(grid.truth.get, wider)) - accuracy, 1)
                if wider
                else "",
            }
        )
write_rows(REPORTS / "verdicts.csv", rows)
print(*(row for row in rows if row["advised"]), sep="\n")
