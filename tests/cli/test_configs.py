import pytest

from cl_jax import cli, configs, methods
from cl_jax.cli.run import parse_overrides
from cl_jax.runtime.errors import UserError


def test_overrides_take_the_forms_of_ml_collections():
    words = ["--config.orders=(0,2)", "--config.dropout", "0.1", "--config.model.ibca=false"]
    words += ["--config.data.clean=False", "--config.method.correction", "--config.data.dir=2024"]
    settings = configs.load("newsgroups.py", parse_overrides(words))
    assert (settings.orders, settings.dropout, settings.data.dir) == ((0, 2), 0.1, "2024")
    assert (settings.model.ibca, settings.data.clean) == (False, False)
    assert settings.build_method().correction is True


def test_another_methods_settings_are_dropped_and_its_own_filled_in():
    assert configs.load("demo.py", {"method.name": "frozen"}).method == {"name": "frozen"}
    own = {"method.name": "tests.own_code:Diverges", "method.past_classes": "7"}
    method = configs.load("demo.py", own).build_method()
    assert (method.past_classes, method.learning_rate, method.threshold) == (7, 1e-4, 0.2)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.data.shot=5", "Unknown config key data.shot. Did you mean shots?"),
        ("--config.model.ibka=True", "Unknown config key model.ibka. Did you mean ibca?"),
        ("--config.method.treshold=1", "method.treshold. Did you mean threshold?"),
        ("--config.dta.shots=1", "Unknown config key dta. Did you mean data?"),
        ("--config.seed.x=1", "seed has no keys of its own"),
        ("--config.data.shots=five", "Config key data.shots: Input should be a valid integer"),
        ("--config.method.batch_size=0", "method.batch_size: Input should be greater than 0"),
        ("--config.orders=(0,6)", "Config key orders: Input should be less than or equal to 5"),
        ("--config.orders=(1,1)", "an order is listed twice"),
        ("--config.model.heads=3", "model.width must be a multiple"),
        ("--config.method.name=agkd", "'agkd' is neither module:Class nor one of agckd, "),
        ("--config.method.name=json:loads", "not a subclass"),
        ("--config.data.dir=nowhere", "data.dir: nowhere does not exist"),
        ("--shots=5", "Unknown argument --shots=5"),
        ("--processes=2", "Give --coordinator"),
    ],
)
def test_a_bad_setting_exits_with_one_message(flag, message, tmp_path, capsys):
    assert cli.main(["run", "--config", "fewrel.py", "--workdir", str(tmp_path), flag]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


@pytest.mark.parametrize(
    "config",
    ["demo", "fewrel", "tacred", "newsgroups", "newsgroups.py:paper", "newsgroups.py:analytic"],
)
def test_every_method_accepts_every_config(config):
    for name, method in methods.PACKAGED.items():
        assert type(configs.load(config, {"method.name": name}).build_method()) is method


def test_the_users_own_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = (
        "from cl_jax.configs import demo\ndef get_config():\n c = demo.get_config()\n {}\n return c"
    )
    (tmp_path / "mine.py").write_text(source.format("c.data.shots = 2"))
    assert configs.load("mine.py").data.shots == 2
    (tmp_path / "mine.py").write_text(source.format("c.data.shotz = 2"))
    with pytest.raises(UserError, match=r"data\.shotz"):
        configs.load("mine.py")
    (tmp_path / "mine.py").write_text(source.format("c.dat.shots = 2"))
    with pytest.raises(UserError, match=r"mine\.py, line 4: AttributeError"):
        configs.load("mine.py")
    with pytest.raises(UserError, match=r"No config file other\.py\. The packaged ones are demo"):
        configs.load("other.py")
