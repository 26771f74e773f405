import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bmc.data.class_index import read_class_names
from bmc.data.label_files import read_label_list
from bmc.errors import BmcError


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        return tmp_path / "list.csv"

    return save


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nx/a b.jpg,NA\né.png,007\n",
        "\ufeffpath,label\r\nx\\a b.jpg,NA\r\né.png,007",
        "path,label\rx/a b.jpg,NA\ré.png,007\r",
        "sep=;\nMy pets;;\n;;\nClass;Notes;File Name\nNA;a, b;x/a b.jpg\n;;\n007;;é.png\n",
        'path\tlabel\t\n"x/a b.jpg"\t"NA"\t\n é.png \t007\xa0\t\n\n',
        ",path,label\n0,x/a b.jpg,NA\n,path,label\n1,é.png,007\n2,é.png,007\n",
        "x/a b.jpg,NA\né.png,007\n",
        "x/a b.jpg NA\r\n\r\né.png  007\r\n",
    ],
)
def test_label_lists_read_alike_however_they_were_saved(saved, text):
    assert read_label_list(saved(text)) == {"x/a b.jpg": "NA", "é.png": "007"}


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.dictionaries(*[st.text('aé,;|"=# ', min_size=1).map("<{}>".format)] * 2, min_size=1),
    st.sampled_from(",;\t|"),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, labels, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows([("path", "label"), *labels.items()])
    assert read_label_list(path) == labels


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no images"),
        ("foo,bar\na.jpg,1\n", "columns path and label"),
        ("path,label\na.jpg,1\nb.jpg,\n", "line 3.*needs both"),
        ("path,label\na.jpg,1\na.jpg,2\n", "line 3.*another label"),
        ("path,label\na,b.jpg,1\n", "line 2 has too many cells"),
        ('path,label\na.jpg,"x\nb.jpg,y\n', "quote left open"),
        ('path,label,note\na.jpg,x,"so\nb.jpg,y,\n', "quote left open"),
        ("path,label,label\na.jpg,1,2\n", "two columns"),
    ],
)
def test_a_faulty_label_list_names_the_cause(saved, text, message):
    with pytest.raises(BmcError, match=message):
        read_label_list(saved(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize("read", [read_label_list, read_class_names])
def test_other_encodings_name_the_fix(saved, read, encoding):
    with pytest.raises(BmcError, match="Save it as UTF-8"):
        read(saved("path,label\né.png,1\n", encoding))


@pytest.mark.parametrize(
    "text",
    [
        "tench, Tinca tinca\nNone\nété\n",
        '\ufeff"tench, Tinca tinca",,\r\nNone ,,\r\nété,,\r\n,,\r\n\r\n',
        '0,"tench,\xa0Tinca tinca"\n1,None\n2,été\n',
        "index;name\n2.0;été\n0;tench, Tinca tinca\n1;None\n",
        "tench, Tinca tinca 0\nNone 1\nété 2",
    ],
)
def test_class_lists_read_alike_however_they_were_saved(saved, text):
    assert read_class_names(saved(text)) == ["tench, Tinca tinca", "None", "été"]


def test_numbered_class_names_keep_their_numbers(saved):
    assert read_class_names(saved("grade 0\ngrade 1\n")) == ["grade 0", "grade 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a\n\nb\n", "line 2 is empty"), ("", "line 1 is empty"), ("id,name\n1,a\n2,b", "start at 0")],
)
def test_a_gap_in_a_class_list_is_refused(saved, text, message):
    with pytest.raises(BmcError, match=message):
        read_class_names(saved(text))


@pytest.mark.real_data
def test_real_class_lists(real_data):
    places = read_class_names(real_data / "places365/categories_places365.txt")
    assert (len(places), places[0], places[-1]) == (365, "/a/airfield", "/z/zen_garden")
    assert len(read_class_names(real_data / "imagenet/synset_words.txt")) == 1000


@pytest.mark.parametrize(
    "text",
    [
        """["tench, Tinca tinca", "jack-o'-lantern"]""",
        """[\n  "tench, Tinca tinca",\n  "jack-o'-lantern"\n]\n""",
        """{"1": "jack-o'-lantern", "0": "tench, Tinca tinca"}""",
        """{"jack-o'-lantern": 1, "tench, Tinca tinca": 0}""",
        """{"0": ["n01", "tench, Tinca tinca"], "1": ["n02", "jack-o'-lantern"]}""",
        """{"size": 8, "id2label": {"0": "tench, Tinca tinca", "1": "jack-o'-lantern"}}""",
        """{0: 'tench, Tinca tinca',\n 1: "jack-o'-lantern"}""",
        """0: 'tench, Tinca tinca',\r\n1: "jack-o'-lantern",\r\n""",
        "1: jack-o'-lantern\n0: tench, Tinca tinca\n",
    ],
)
def test_class_names_as_json_or_python(saved, text):
    assert read_class_names(saved(text)) == ["tench, Tinca tinca", "jack-o'-lantern"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"1": "a", "2": "b"}', "start at 0"),
        ("0: 'a',\n2: 'b',", "no name for index 1"),
        ('["a", "b"', "neither JSON"),
        ('{"n01": "a", "n02": "b"}', "which output"),
        ('[{"name": "a"}]', "in place of a class name"),
    ],
)
def test_a_faulty_class_index_names_the_cause(saved, text, message):
    with pytest.raises(BmcError, match=message):
        read_class_names(saved(text))
