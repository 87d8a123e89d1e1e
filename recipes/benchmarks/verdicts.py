"""python recipes/benchmarks/verdicts.py      (after score.py)

What `inspect` says of each fully trained cell of the sweep, beside the points that the best wider
cell at its resolution really gains. Writes reports/verdicts.csv.
"""

import csv

from widthtune.trained.diagnosis import width_verdict

from grids import Grid, mean
from machine import REPORTS, write_rows
from sweep import PAIRS

advice = csv.DictReader((REPORTS / "advice.csv").read_text().splitlines())
advised = {
    (row["pair"], float(row["width"]), int(row["resolution"]))
    for row in advice
    if row["method"] == "widthtune" and not row["max_macs"]
}
rows = []
for grid in filter(lambda grid: grid.full_convolutions, map(Grid, PAIRS)):
    for size, accuracy in grid.truth.items():
        wider = [s for s in grid.sizes if s.resolution == size.resolution and s.width > size.width]
        saturation = mean(grid.full[size], "mean_saturation")
        rows.append(
            {
                "pair": grid.name,
                **size._asdict(),
                "advised": (grid.name, *size) in advised,
                "mean_saturation": round(saturation, 3),
                "verdict": width_verdict(saturation, False, 1 - accuracy / 100)[0],
                "wider_gains": round(max(map(grid.truth.get, wider)) - accuracy, 1)
                if wider
                else "",
            }
        )
write_rows(REPORTS / "verdicts.csv", rows)
print(*(row for row in rows if row["advised"]), sep="\n")
