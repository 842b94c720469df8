printf %s '# sensor_logs.py
import numpy as np
import pyarrow as pa
from pydantic import Field

from robo_assets.engine.dataset import Dataset
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import list_folder, read_text
from robo_assets.engine.split_rule import SplitSettings
from robo_assets.engine.splitter import MANIFEST_COLUMNS, Splitter
from robo_assets.engine.step import WHOLE, Item, Part, Step


class LogSettings(SplitSettings):
    row_step: int = Field(1, ge=1, description="Keep every nth row.")


class Arrays(Step):
    name, version = "arrays", 1
    description = "Each log as a float32 array."

    def __init__(self, settings):
        self.settings = settings

    def recipes(self):
        return {WHOLE: {"row_step": self.settings.row_step}}

    def describe(self, item, upstream):
        return {WHOLE: Part(reads=[item.source], writes=[f"arrays/{item.id}.npy"])}

    def build(self, job):
        file = self.settings.raw / job.item.source
        try:
            rows = np.loadtxt(read_text(file).splitlines(), np.float32, delimiter=",", ndmin=2)
        except ValueError as error:
            raise BadInput(f"{file} is not a table of numbers: {error}") from None
        with open(job.output(), "wb") as output:
            np.save(output, rows[:: self.settings.row_step])
        job.count(rows_read=len(rows))


class ByFolder(Splitter):
    version, description = 1, "Keeps the logs of one folder in one split."

    def __init__(self, settings):
        self.settings = settings

    def wanted(self):
        return self.settings.wanted_splits()

    def write(self, run):
        schema = pa.schema([(column.name, column.type) for column in MANIFEST_COLUMNS])
        for folder in run.partitions:
            common = {"split": self.settings.split_of(folder), "group": folder}
            run.add(pa.Table.from_pylist([{"id": log["arrays"].id, **common} for log in run.built(folder)], schema))


class SensorLogs(Dataset):
    kind, settings_model, item_noun = "sensor_logs", LogSettings, "logs"
    source_name, source_description = "raw_logs", "Folders of CSV files."

    def partitions(self):
        if not (folders := [entry.name for entry in list_folder(self.settings.raw) if entry.is_dir()]):
            raise UsageError(f"{self.settings.raw} holds no folder of CSV files")
        return folders

    def items(self, partition):
        paths = [f"{partition}/{entry.name}" for entry in list_folder(self.settings.raw / partition)]
        return [Item(path.removesuffix(".csv"), path) for path in paths if path.endswith(".csv")]

    def steps(self):
        return [Arrays(self.settings)]

    def splitter(self):
        return ByFolder(self.settings)
' > sensor_logs.py
mkdir -p logs/monday logs/tuesday
printf '0.1,0.2\n0.3,0.4\n0.5,0.6\n' > logs/monday/arm.csv
printf '1.0,2.0\n' > logs/tuesday/arm.csv
export PYTHONPATH="$PWD"
robo-assets build --kind sensor_logs:SensorLogs --raw logs --out out/logs --set 'val_groups=["tuesday"]' --set row_step=2

printf %s '# sensor_means.py
import numpy as np
from sensor_logs import Arrays, SensorLogs

from robo_assets.engine.step import WHOLE, Part, Step


class Means(Step):
    name, version = "means", 1
    description = "The mean of each column."

    def recipes(self):
        return {WHOLE: {}}

    def describe(self, item, upstream):
        return {WHOLE: Part(uses=[upstream["arrays"].path()], writes=[f"means/{item.id}.txt"])}

    def build(self, job):
        np.savetxt(job.output(), np.load(job.upstream["arrays"].output()).mean(axis=0), "%.1f")


class SensorMeans(SensorLogs):
    def steps(self):
        return [Arrays(self.settings), Means()]
' > sensor_means.py
python -c 'import numpy as np
import pyarrow.parquet as pq

assert np.load("out/logs/arrays/monday/arm.npy").shape == (2, 2)
assert pq.read_table("out/logs/manifest")["split"].to_pylist() == ["train", "val"]
'
export PYTHONPATH="$PWD"
robo-assets build --kind sensor_means:SensorMeans --raw logs --out out/logs --set row_step=2
robo-assets build --kind sensor_means:SensorMeans --raw logs --out out/logs --set row_step=3
grep -x 0.1 out/logs/means/monday/arm.txt
