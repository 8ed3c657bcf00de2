# Generated from burngen/nn/peft_settings.py. Do not edit: run `make generate`.
# fmt: off
from burngen import runtime as _bg


class AdapterSettings:
    __keys__ = _bg.names(
        "peft_type",
        "r",
        "lora_alpha",
        "use_rslora",
        "rank_pattern",
        "alpha_pattern",
        "init_lora_weights",
        "target_modules",
        "exclude_modules",
        "layers_to_transform",
        "modules_to_save",
        "ensure_weight_tying",
        "fan_in_fan_out",
    )

    def to_dict(self) -> _bg.Json:
        return _bg.config_to_dict(
            self,
            peft_type=self.peft_type,
            r=self.r,
            lora_alpha=self.lora_alpha,
            use_rslora=self.use_rslora,
            rank_pattern=self.rank_pattern,
            alpha_pattern=self.alpha_pattern,
            init_lora_weights=self.init_lora_weights,
            target_modules=self.target_modules,
            exclude_modules=self.exclude_modules,
            layers_to_transform=self.layers_to_transform,
            modules_to_save=self.modules_to_save,
            ensure_weight_tying=self.ensure_weight_tying,
            fan_in_fan_out=self.fan_in_fan_out,
        )

    @classmethod
    def from_dict(cls, data: _bg.AnyJson, strict: bool = True) -> _bg.Self:
        read = _bg.ConfigReader(cls, data, strict)
        return read.build(
            peft_type=read("peft_type"),
            r=read("r"),
            lora_alpha=read("lora_alpha"),
            use_rslora=read("use_rslora"),
            rank_pattern=read("rank_pattern"),
            alpha_pattern=read("alpha_pattern"),
            init_lora_weights=read("init_lora_weights"),
            target_modules=read("target_modules"),
            exclude_modules=read("exclude_modules"),
            layers_to_transform=read("layers_to_transform"),
            modules_to_save=read("modules_to_save"),
            ensure_weight_tying=read("ensure_weight_tying"),
            fan_in_fan_out=read("fan_in_fan_out"),
        )
