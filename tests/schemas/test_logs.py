import pytest

from hotset.schemas import SettingsError
from hotset.schemas.logs import LogSchema

LABEL, USER = '{name = "y", role = "label"}', '{name = "user", role = "categorical", type = "string"}'


@pytest.mark.parametrize(
    ("name", "dense", "tables"), [("criteo", 13, 26), ("criteo-encoded", 13, 26), ("avazu", 1, 21)]
)
def test_built_in_schemas(name, dense, tables):
    schema = LogSchema.load(name)
    assert (len(schema.dense), len(schema.tables)) == (dense, tables)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ([LABEL], "at least one categorical"),
        ([USER], "needs a label column"),
        ([LABEL, USER, USER.replace("user", "USER")], "used twice"),
        ([LABEL, USER.replace("user", "row")], "reserved"),
        ([LABEL, USER.replace("user", "Label")], "reserved"),
        *(([LABEL, USER.replace("user", name)], "unsafe") for name in ("..", "a/b", "a=b", "<b>", "", "x" * 200)),
        (
            [LABEL, USER.replace("string", "text")],
            "takes a type of 'string' or 'hex' or 'integer' or 'float', not 'text'",
        ),
        ([LABEL, USER.replace("type", "kind")], "'kind' is not one of the keys"),
        ([LABEL, USER, '{name = "x", role = "dense"}'], "takes a transform"),
        ([LABEL, USER, '{role = "ignore"}'], r"columns\[2\].name is missing"),
        ([LABEL, USER, "{"], "line 1"),
        ([LABEL, *(USER.replace("user", f"c{n}") for n in range(4096))], "the limit is 4,096"),
    ],
)
def test_bad_schemas(tmp_path, columns, cause):
    (tmp_path / "schema.toml").write_text(f"columns = [{', '.join(columns)}] \n")
    with pytest.raises(SettingsError, match=f"schema.toml is not valid: .*{cause}"):
        LogSchema.load(tmp_path / "schema.toml")
