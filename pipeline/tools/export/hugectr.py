"""HugeCTR's flat Parquet, with a list of files and their metadata for each split."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline.tools.export.source import Source
from hotset.schemas import layout
from hotset.schemas.shards import DATA_PAGE_VERSION, ROW_GROUP_SAMPLES


def write(source: Source, draft: Path, folder: Path) -> list[str]:
    manifest = source.manifest
    roles = {"labels": [layout.LABEL], "conts": manifest.dense_columns, "cats": manifest.id_columns}
    schema = pa.schema(
        (name, pa.int64() if role == "cats" else pa.float32()) for role, names in roles.items() for name in names
    )
    for split in source.splits:
        (draft / split).mkdir()
        files = []
        for number, part in enumerate(source.parts(split, schema.names)):
            files.append({"file_name": f"part-{number:05d}.parquet", "num_rows": part.num_rows})
            table = part.select(schema.names).cast(schema)
            path = draft / split / files[-1]["file_name"]
            pq.write_table(table, path, row_group_size=ROW_GROUP_SAMPLES, data_page_version=DATA_PAGE_VERSION)
        columns = {
            role: [{"col_name": name, "index": schema.get_field_index(name)} for name in names]
            for role, names in roles.items()
        }
        (draft / split / "_metadata.json").write_text(json.dumps({"file_stats": files, **columns}) + "\n")
        paths = "".join(f"{folder / split / file['file_name']}\n" for file in files)
        (draft / split / "_file_list.txt").write_text(f"{len(files)}\n{paths}")
    return [
        "Ids are 64 bits wide, so give HugeCTR's solver i64_input_key=True.",
        f"Ids are each table's own, so give HugeCTR's reader slot_size_array={source.table_sizes}.",
        "Each _file_list.txt holds absolute paths: export again, or edit them, if the folder moves.",
    ]
