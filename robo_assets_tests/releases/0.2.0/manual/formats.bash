python -c 'import pyarrow.parquet as pq

manifest = pq.read_table("out/droid/manifest")
print(manifest.group_by("split").aggregate([("id", "count")]))
'
